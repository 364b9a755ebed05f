import io.github.soerouter.SoeApp;
import io.github.soerouter.SoeClient;

/** Provides a service and calls it. It needs the variables that {@code soe dev} prints. */
final class Hello {
    record Person(String name) {}

    record Greeting(String text) {}

    @SoeApp("demo")
    interface Greeter {
        Greeting greet(Person person);
    }

    public static void main(String[] args) {
        try (SoeClient soe = SoeClient.builder()
                .seeds(System.getenv("SOE_SEEDS")).app("demo").key(System.getenv("SOE_KEY"))
                .provide(Greeter.class, person -> new Greeting("Hello, " + person.name()))
                .connect()) {
            System.out.println(soe.proxy(Greeter.class).greet(new Person("Ada")).text());
        }
    }
}
