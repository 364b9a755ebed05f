package transport_test

import (
	"context"
	"net"
	"os"
	"sync"
	"testing"

	"github.com/miekg/dns"
)

// records has the IP of each name that resolves. The resolver is silent about
// all other names.
var records sync.Map

// answered has each question that got an answer, as a key.
var answered sync.Map

// wasResolved reports whether both questions of a lookup of the name were answered.
func wasResolved(name string) bool {
	_, v4 := answered.Load(dns.Question{Name: name, Qtype: dns.TypeA, Qclass: dns.ClassINET})
	_, v6 := answered.Load(dns.Question{Name: name, Qtype: dns.TypeAAAA, Qclass: dns.ClassINET})
	return v4 && v6
}

// TestMain gives the process a resolver in memory.
func TestMain(m *testing.M) {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go answerQuery(&dns.Conn{Conn: far})
		return near, nil
	}}
	os.Exit(m.Run())
}

func answerQuery(conn *dns.Conn) {
	query, err := conn.ReadMsg()
	if err != nil {
		return
	}
	question := query.Question[0]
	ip, found := records.Load(question.Name)
	if !found {
		return
	}
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative = true
	if question.Qtype == dns.TypeA {
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.ParseIP(ip.(string))}}
	}
	_ = conn.WriteMsg(reply)
	answered.Store(question, nil)
}
