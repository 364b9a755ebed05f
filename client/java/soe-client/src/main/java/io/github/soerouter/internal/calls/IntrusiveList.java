package io.github.soerouter.internal.calls;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;

/** A doubly linked list whose elements carry their own links, so that adding or removing one allocates nothing. */
final class IntrusiveList<T extends IntrusiveList.Link<T>> {
    private T first;
    private T last;
    private int size;

    /** An element, which is in at most one list at a time. */
    abstract static class Link<T extends Link<T>> {
        T previous;
        T next;
    }

    void add(T element) {
        element.previous = last;
        if (last == null) {
            first = element;
        } else {
            last.next = element;
        }
        last = element;
        size++;
    }

    /** Removes an element, which must be in this list. */
    void remove(T element) {
        if (element.previous == null) {
            first = element.next;
        } else {
            element.previous.next = element.next;
        }
        if (element.next == null) {
            last = element.previous;
        } else {
            element.next.previous = element.previous;
        }
        element.previous = null;
        element.next = null;
        size--;
    }

    T first() {
        return first;
    }

    int size() {
        return size;
    }

    /** Returns a copy of the elements that match, in order. */
    List<T> select(Predicate<T> matches) {
        List<T> selected = new ArrayList<>();
        for (T element = first; element != null; element = element.next) {
            if (matches.test(element)) {
                selected.add(element);
            }
        }
        return selected;
    }
}
