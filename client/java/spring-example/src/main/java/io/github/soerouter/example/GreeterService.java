package io.github.soerouter.example;

import io.github.soerouter.spring.SoeReference;
import io.github.soerouter.spring.SoeService;

@SoeService
class GreeterService implements Greeter {
    private final Directory directory;

    GreeterService(@SoeReference(timeout = "1m") Directory directory) {
        this.directory = directory;
    }

    @Override
    public String greet(String user) {
        return "Hello, " + directory.fullName(user) + "!";
    }
}
