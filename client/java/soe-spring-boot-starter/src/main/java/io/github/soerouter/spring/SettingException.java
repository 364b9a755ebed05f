package io.github.soerouter.spring;

/** A setting is missing or bad. The message names it, and never has the key. */
final class SettingException extends IllegalArgumentException {
    private static final long serialVersionUID = 1;

    SettingException(String setting, String problem) {
        super("soe." + setting + ": " + problem);
    }
}
