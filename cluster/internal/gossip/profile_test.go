package gossip

import "testing"

func FuzzProfile(f *testing.F) {
	f.Add(Profile{"n1:7420", "v1", -3, true, 5, 100, true}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if p := decodeProfile(data); decodeProfile(p.encode()) != p {
			t.Errorf("%+v does not survive encoding", p)
		}
	})
}
