/** The Java client of SOE. Only {@code io.github.soerouter} is API. */
module io.github.soerouter {
    requires transitive com.fasterxml.jackson.databind;
    requires com.fasterxml.jackson.datatype.jdk8;
    requires com.fasterxml.jackson.datatype.jsr310;
    requires java.net.http;

    exports io.github.soerouter;
}
