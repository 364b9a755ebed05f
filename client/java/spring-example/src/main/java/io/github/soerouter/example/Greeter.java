package io.github.soerouter.example;

/** The contract of this app. */
public interface Greeter {
    /** Returns a greeting for a user. */
    String greet(String user);
}
