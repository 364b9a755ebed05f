package io.github.soerouter.internal.wire;

import java.util.regex.Pattern;

/** The rules for the names of apps, services, endpoints and labels. */
public final class Names {
    private static final Pattern LABEL_NAME = Pattern.compile("[A-Za-z0-9._/-]{1,63}");
    private static final Pattern LABEL_VALUE = Pattern.compile("[A-Za-z0-9._/+-]{1,128}");
    private static final Pattern PERMISSION = Pattern.compile("[A-Za-z0-9._*-]{1,64}(/[A-Za-z0-9._*-]{1,128})?");

    private Names() {}

    /** Returns the name of an app, or throws {@link IllegalArgumentException}. */
    public static String app(String name) {
        return plain("an app", name, 64);
    }

    /** Returns the name of a service, or throws {@link IllegalArgumentException}. */
    public static String service(String name) {
        return plain("a service", name, 128);
    }

    /** Returns the name of an endpoint, or throws {@link IllegalArgumentException}. */
    public static String endpoint(String name) {
        if (name.isEmpty() || name.length() > 254 || !name.chars().allMatch(c -> c > ' ' && c < 0x7F && c != '/' && c != '*')) {
            throw new IllegalArgumentException(
                    quote(name) + " is not an endpoint's name, which has 1 to 254 visible ASCII characters other than / and *");
        }
        return name;
    }

    /** Returns an entry of {@code may_call}, or throws {@link IllegalArgumentException}. */
    public static String permission(String entry) {
        if (!PERMISSION.matcher(entry).matches()) {
            throw new IllegalArgumentException(quote(entry) + " is not a permission, which is APP or APP/SERVICE");
        }
        return entry;
    }

    /** Tells whether a label has a valid name and value. */
    public static boolean isLabel(String name, String value) {
        return LABEL_NAME.matcher(name).matches() && LABEL_VALUE.matcher(value).matches();
    }

    /** Says what is wrong with an invalid label. */
    public static String badLabel(String name, String value) {
        return quote(name + "=" + value) + " is not a label: a name has 1 to 63 ASCII letters, digits, '.', '_', '-' and '/',"
                + " and a value 1 to 128 of those or '+'";
    }

    /** Quotes a user's text for a message. */
    public static String quote(String text) {
        return '"' + Failure.shorten(text, 300) + '"';
    }

    // Every call passes through here, so it uses no regular expression.
    private static String plain(String what, String name, int maxLength) {
        boolean valid = !name.isEmpty() && name.length() <= maxLength;
        for (int i = 0; valid && i < name.length(); i++) {
            char c = name.charAt(i);
            valid = c < 0x80 && Character.isLetterOrDigit(c) || c == '.' || c == '_' || c == '-';
        }
        if (!valid) {
            throw new IllegalArgumentException(quote(name) + " is not the name of " + what + ", which has 1 to " + maxLength
                    + " ASCII letters, digits, '.', '_' and '-'");
        }
        return name;
    }
}
