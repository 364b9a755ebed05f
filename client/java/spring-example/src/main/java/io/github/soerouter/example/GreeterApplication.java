package io.github.soerouter.example;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;

/** The app {@code greeter}. It greets people over SOE and over HTTP, and asks the app {@code directory} for their names. */
@SpringBootApplication
public class GreeterApplication {
    /** Runs the application until it gets a signal. */
    public static void main(String[] arguments) {
        SpringApplication.run(GreeterApplication.class, arguments);
    }
}
