package io.github.soerouter.internal.net;

import io.github.soerouter.internal.wire.AppAddress;
import io.github.soerouter.internal.wire.Hello;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

/** What a client knows of its cluster: the addresses to dial, and the highest term. It is safe for concurrent use. */
public final class AddressPool {
    private static final int MAX_LEARNED = 64;
    private static final long UNREACHABLE_TIME = TimeUnit.MINUTES.toMillis(10);

    private final List<Address> seeds;
    // The pool's monitor guards all that follows.
    private final Map<String, Long> highestTerms = new HashMap<>();
    /** Until when each address is not worth waiting for, because a dial to it has had no answer. */
    private final Map<Address, Long> unreachable = new HashMap<>();
    /** The addresses that have failed this client since its last login, and so are dialled last. */
    private final Set<Address> demoted = new LinkedHashSet<>();
    private List<String> nodes = List.of();
    private List<Hello.Place> placement = List.of();
    private String leader = "";
    private String cluster;

    public AddressPool(List<Address> seeds) {
        this.seeds = seeds;
    }

    /** Notes a term, and tells whether it is the highest that has been seen in that cluster (failover rule 1). */
    public synchronized boolean noteTerm(String clusterId, long term) {
        return highestTerms.merge(clusterId, term, Math::max) == term;
    }

    /** Takes the addresses in a greeting. */
    public synchronized void learn(Hello hello) {
        cluster = hello.cluster();
        nodes = hello.nodes();
        leader = hello.leader();
        placement = hello.placement();
    }

    /** Takes a new leader's address. */
    public synchronized void learnLeader(String address) {
        leader = address;
    }

    /** Takes a new list of the nodes that take endpoints. */
    public synchronized void learnPlacement(List<Hello.Place> places) {
        placement = places;
    }

    /** Has an address be dialled last until the next login. */
    public synchronized void demote(Address address) {
        demoted.remove(address);
        demoted.add(address);
    }

    /** Notes a successful login. */
    public synchronized void onLogin(Address address) {
        demoted.clear();
        unreachable.remove(address);
    }

    /** Tells whether a greeting may be believed. A node's address may pass to another cluster, but a seed is the user's word. */
    synchronized boolean trusts(Address address, Hello hello) {
        return isSeed(address) || hello.cluster().equals(cluster);
    }

    boolean isSeed(Address address) {
        return seeds.contains(address);
    }

    synchronized void markUnreachable(Address address, long now) {
        unreachable.values().removeIf(until -> until <= now);
        unreachable.put(address, now + UNREACHABLE_TIME);
    }

    /** Returns the addresses to dial, best first. */
    synchronized List<Address> candidates(AppAddress self) {
        Set<Address> all = new LinkedHashSet<>();
        Stream<String> first = self.isNamed() ? ranked(placement, self).map(Hello.Place::address) : Stream.of(leader);
        first.flatMap(this::learned).limit(MAX_LEARNED).forEach(all::add);
        all.addAll(seeds);
        nodes.stream().flatMap(this::learned).limit(MAX_LEARNED).forEach(all::add);
        List<Address> last = Stream.concat(all.stream().filter(unreachable::containsKey), demoted.stream().filter(all::contains)).toList();
        last.forEach(all::remove);
        all.addAll(last);
        return List.copyOf(all);
    }

    /** Returns an address that would be better than the one which gave a greeting: the leader's, or an endpoint's place. */
    synchronized Optional<Address> better(Hello hello, AppAddress self, boolean firstLogin, long now) {
        Stream<Address> wanted;
        if (!self.isNamed()) {
            wanted = hello.via().isEmpty() ? Stream.empty() : learned(hello.leader());
        } else {
            wanted = ranked(hello.placement(), self).limit(firstLogin ? 1 : 0).filter(place -> !place.node().equals(hello.holder()))
                    .map(Hello.Place::address).flatMap(this::learned).filter(address -> !demoted.contains(address));
        }
        return wanted.filter(address -> unreachable.getOrDefault(address, 0L) <= now).findFirst();
    }

    private static Stream<Hello.Place> ranked(List<Hello.Place> places, AppAddress self) {
        return places.stream().sorted(Comparator.comparingDouble(place -> -place.score(self)));
    }

    /** Reads a node's address as the cluster gave it. A client of gateways has no use for one. */
    private Stream<Address> learned(String text) {
        try {
            return Stream.of(Address.parse(text).withTls(seeds.get(0).tls()))
                    .filter(address -> !address.isGateway() && !seeds.get(0).isGateway());
        } catch (IllegalArgumentException e) {
            return Stream.empty();
        }
    }
}
