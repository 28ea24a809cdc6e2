package inspect

import (
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const upgradeLines = "Connection: Upgrade\r\nUpgrade: websocket\r\n"

func asksForWebSocket(req *http.Request) bool {
	return req.ProtoMajor == 1 && req.Method == http.MethodGet && req.ContentLength == 0 && namesWebSocket(req.Header) &&
		httpguts.HeaderValuesContainsToken(req.Header["Connection"], "upgrade")
}

func namesWebSocket(h http.Header) bool {
	protocols := h["Upgrade"]
	return len(protocols) == 1 && strings.EqualFold(protocols[0], "websocket")
}

// relayWebSocket copies both ways until the origin has finished. Nothing that the client sent after
// its request has reached the origin before this.
func (x *exchange) relayWebSocket(r *response) error {
	x.client.Gate.Reached(Sending)
	fromClient, client, err := x.reply.upgrade(r)
	if err != nil {
		return err
	}
	x.upload.source = fromClient
	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		if x.relay(r.origin.conn, &x.upload) == nil {
			r.origin.halfClose()
			x.client.Gate.Reached(Sent)
		} else if x.upload.broken.Load() {
			r.origin.close()
		}
	}()
	if err = x.relay(client, r.body); err == nil {
		_ = closeWrite(client)
		_ = client.SetReadDeadline(time.Now().Add(lingerTimeout))
		_ = r.origin.conn.SetWriteDeadline(time.Now().Add(lingerTimeout))
	} else {
		x.reply.abort()
		r.origin.close()
	}
	<-uploaded
	return err
}

func (x *exchange) relay(dst net.Conn, src io.Reader) error {
	return stream(dst, src, func() error { return nil }, &x.tab)
}
