package io.github.soerouter.example;

import java.util.List;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

@RestController
class GreetingController {
    private final Greeter greeter;

    /** Takes the local bean, since the parameter has no {@code SoeReference}. */
    GreetingController(Greeter greeter) {
        this.greeter = greeter;
    }

    @GetMapping("/greetings")
    List<String> greetings(@RequestParam List<String> users) {
        return users.stream().map(greeter::greet).toList();
    }
}
