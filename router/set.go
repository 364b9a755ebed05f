package router

import (
	"iter"
	"slices"
	"sync"
)

// A set can be scanned without holding up those who change it for longer than a copy takes.
// Each member stores its own place, so a change hashes and allocates nothing, which matters
// when a new leader attaches a whole fleet. The zero value is empty.
type set[T interface{ placeInSet() *setPlace }] struct {
	mu      sync.Mutex // guards members, and their places
	members []T
}

// A setPlace is embedded in a type whose values are each in at most one set. It is the
// member's index plus one, and 0 outside the set.
type setPlace int32

func (p *setPlace) placeInSet() *setPlace { return p }

func (s *set[T]) add(member T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if place := member.placeInSet(); *place == 0 {
		s.members = append(s.members, member)
		*place = setPlace(len(s.members))
	}
}

func (s *set[T]) remove(member T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	place, last := *member.placeInSet(), len(s.members)-1
	if place == 0 {
		return
	}
	moved := s.members[last]
	s.members[place-1], *moved.placeInSet() = moved, place
	s.members = slices.Delete(s.members, last, last+1)
	*member.placeInSet() = 0
}

func (s *set[T]) has(member T) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *member.placeInSet() != 0
}

// all yields those that are members when it is called.
func (s *set[T]) all() iter.Seq[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Values(slices.Clone(s.members))
}
