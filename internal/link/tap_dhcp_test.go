package link

import (
	"net"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

func TestAnswerDHCP(t *testing.T) {
	guest, elsewhere := net.IP(SandboxAddr.AsSlice()), net.IPv4(198, 51, 100, 9)
	asks := func(ip net.IP) dhcpv4.Modifier { return dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(ip)) }
	for name, c := range map[string]struct {
		send, want dhcpv4.MessageType
		with       dhcpv4.Modifier
	}{
		"discover":       {dhcpv4.MessageTypeDiscover, dhcpv4.MessageTypeOffer, asks(elsewhere)},
		"request":        {dhcpv4.MessageTypeRequest, dhcpv4.MessageTypeAck, asks(guest)},
		"renew":          {dhcpv4.MessageTypeRequest, dhcpv4.MessageTypeAck, dhcpv4.WithClientIP(guest)},
		"an old lease":   {dhcpv4.MessageTypeRequest, dhcpv4.MessageTypeNak, asks(elsewhere)},
		"another server": {dhcpv4.MessageTypeRequest, dhcpv4.MessageTypeNone, dhcpv4.WithOption(dhcpv4.OptServerIdentifier(elsewhere))},
		"release":        {dhcpv4.MessageTypeRelease, dhcpv4.MessageTypeNone, dhcpv4.WithClientIP(guest)},
	} {
		t.Run(name, func(t *testing.T) {
			request, _ := dhcpv4.New(dhcpv4.WithMessageType(c.send), c.with)
			answer := AnswerDHCP(request.ToBytes())
			if c.want == dhcpv4.MessageTypeNone {
				if answer != nil {
					t.Fatal("it got an answer")
				}
				return
			}
			reply, err := dhcpv4.FromBytes(answer)
			if err != nil || reply.MessageType() != c.want || reply.TransactionID != request.TransactionID {
				t.Fatalf("got %v, %v", reply, err)
			}
			if granted := c.want != dhcpv4.MessageTypeNak; granted != reply.YourIPAddr.Equal(guest) || granted != (len(reply.DNS()) == 1) {
				t.Errorf("got %s", reply.Summary())
			}
		})
	}
}

func FuzzAnswerDHCP(f *testing.F) {
	discover, _ := dhcpv4.NewDiscovery(net.HardwareAddr{2, 0, 0, 0, 0, 1})
	f.Add(discover.ToBytes())
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, message []byte) {
		if answer := AnswerDHCP(message); answer != nil {
			if _, err := dhcpv4.FromBytes(answer); err != nil {
				t.Fatal(err)
			}
		}
	})
}
