package console

import (
	"cmp"
	"strings"
)

const (
	defaultPageSize = 50
	maxPageSize     = 1000
)

// paging is embedded in the input of a route that returns a list.
type paging struct {
	Offset int `query:"offset" doc:"How many entries to skip."`
	Limit  int `query:"limit" doc:"How many to give: 50 by default, and at most 1000."`
}

// pageSize checks the limit of a request, and fills in its default.
func pageSize(limit int) (int, error) {
	if limit > maxPageSize {
		return 0, badRequest("limit is %d; the most is %d", limit, maxPageSize)
	}
	return cmp.Or(limit, defaultPageSize), nil
}

// pageOf returns a copy of the part of all that p asks for. It is never nil.
func pageOf[T any](all []T, p paging) ([]T, error) {
	size, err := pageSize(p.Limit)
	rest := all[min(p.Offset, len(all)):]
	return append([]T{}, rest[:min(size, len(rest))]...), err
}

// containsFold reports whether text matches what a user typed into a search box.
func containsFold(text, search string) bool {
	return strings.Contains(strings.ToLower(text), strings.ToLower(strings.TrimSpace(search)))
}

// orEmpty makes a nil list encode as [] and not as null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
