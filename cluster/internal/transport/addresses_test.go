package transport

import (
	"net"
	"testing"
)

func TestAnUnspecifiedListenHostBecomesTheIPThatPeersSee(t *testing.T) {
	addresses := Addresses{Listening: &net.TCPAddr{IP: net.IPv6unspecified, Port: 7421}}
	if _, certain := addresses.Own(); certain {
		t.Error("the address is certain before any peer was met")
	}
	for _, ip := range []string{"127.0.0.1", "192.0.2.1", "127.0.0.1"} {
		addresses.ObserveLocal(&net.TCPAddr{IP: net.ParseIP(ip)})
	}
	if address, certain := addresses.Own(); address != "192.0.2.1:7421" || !certain {
		t.Errorf("the address is %s", address)
	}
}
