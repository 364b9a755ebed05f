package router

import (
	"iter"
	"sync"
)

// A set can be scanned without holding up those who change it. The zero value is empty.
type set[T comparable] struct {
	members sync.Map
}

func (s *set[T]) add(member T)    { s.members.Store(member, nil) }
func (s *set[T]) remove(member T) { s.members.Delete(member) }

func (s *set[T]) has(member T) bool {
	_, ok := s.members.Load(member)
	return ok
}

// all yields each member that is there throughout the scan, and perhaps those
// that are added or removed during it.
func (s *set[T]) all() iter.Seq[T] {
	return func(yield func(T) bool) {
		s.members.Range(func(member, _ any) bool { return yield(member.(T)) })
	}
}
