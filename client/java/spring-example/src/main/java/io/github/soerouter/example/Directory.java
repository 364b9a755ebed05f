package io.github.soerouter.example;

/** The contract of the app {@code directory}, which another program provides. */
public interface Directory {
    /** Returns a user's full name. */
    String fullName(String user);
}
