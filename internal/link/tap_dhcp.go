package link

import (
	"net"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

// leaseTime is long so that a guest keeps its address while its node is down.
const leaseTime = 365 * 24 * time.Hour

// AnswerDHCP returns the reply to a guest's DHCP message, or nil if it gets none. A link has one
// address to give, so there is nothing to remember.
func AnswerDHCP(message []byte) []byte {
	request, err := dhcpv4.FromBytes(message)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest || len(request.ClientHWAddr) != 6 {
		return nil
	}
	gateway := net.IP(GatewayAddr.AsSlice())
	if server := request.ServerIdentifier(); server != nil && !server.Equal(gateway) {
		return nil
	}
	options := replyOptions(request)
	if options == nil {
		return nil
	}
	reply, err := dhcpv4.NewReplyFromRequest(request, append(options, dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gateway)))...)
	if err != nil {
		return nil
	}
	return reply.ToBytes()
}

func replyOptions(request *dhcpv4.DHCPv4) []dhcpv4.Modifier {
	gateway, guest := net.IP(GatewayAddr.AsSlice()), net.IP(SandboxAddr.AsSlice())
	network := []dhcpv4.Modifier{
		dhcpv4.WithNetmask(net.CIDRMask(PrefixBits, 32)), dhcpv4.WithRouter(gateway), dhcpv4.WithDNS(gateway),
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, dhcpv4.Uint16(TapMTU).ToBytes()),
	}
	lease := append(network, dhcpv4.WithYourIP(guest), dhcpv4.WithOption(dhcpv4.OptIPAddressLeaseTime(leaseTime)))
	switch request.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		return append(lease, dhcpv4.WithMessageType(dhcpv4.MessageTypeOffer))
	case dhcpv4.MessageTypeRequest:
		// A guest restored from an image may ask for the lease that it had elsewhere.
		if !guest.Equal(request.RequestedIPAddress()) && !guest.Equal(request.ClientIPAddr) {
			return []dhcpv4.Modifier{dhcpv4.WithMessageType(dhcpv4.MessageTypeNak)}
		}
		return append(lease, dhcpv4.WithMessageType(dhcpv4.MessageTypeAck))
	case dhcpv4.MessageTypeInform:
		return append(network, dhcpv4.WithMessageType(dhcpv4.MessageTypeAck))
	default:
		return nil
	}
}
