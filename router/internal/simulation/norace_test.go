//go:build !race

package simulation

const defaultSchedules = 5000
