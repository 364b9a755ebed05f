package client

import (
	"runtime"
	"sync"
)

// writeSize is roughly the most that is gathered for one write.
const writeSize = 128 << 10

// buffers are shared by all clients, so that an idle one holds none.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func recycle(buf *[]byte) {
	if cap(*buf) <= 8*writeSize {
		buffers.Put(buf)
	}
}

func (c *Client) hasOutput(cn *conn) bool {
	return cn.err == nil && (len(cn.control) > 0 || c.session.HasOutput())
}

// gather fills buf with the frames to write next. It is called under the lock.
func (c *Client) gather(cn *conn, buf *[]byte) {
	*buf = c.session.Output(c.now, append((*buf)[:0], cn.control...), writeSize)
	cn.control = nil
	if cn.welcomed {
		cn.expect(c.now)
	}
}

// claimWrite returns the connection if it has output and no writer, and makes
// the caller its writer. A lone call is gathered at once, to be written without
// a change of goroutine. It is called under the lock.
func (c *Client) claimWrite() (*conn, *[]byte) {
	cn := c.conn
	if cn == nil || cn.writing || !c.hasOutput(cn) {
		return nil, nil
	}
	cn.writing = true
	if !cn.quick.usable() || cn.crowded || c.session.Caller.Len() > 1 || c.session.Provider.Len() > 1 {
		return cn, nil
	}
	buf := buffers.Get().(*[]byte)
	c.gather(cn, buf)
	return cn, buf
}

// startWrite follows claimWrite, without the lock. It never blocks.
func (c *Client) startWrite(cn *conn, buf *[]byte) {
	if buf == nil {
		go c.write(cn, buffers.Get().(*[]byte), nil)
		return
	}
	rest := (*buf)[cn.quick.write(*buf):]
	c.mu.Lock()
	more := len(rest) > 0 || c.hasOutput(cn)
	cn.writing = more
	c.mu.Unlock()
	if more {
		go c.write(cn, buf, rest)
	} else {
		recycle(buf)
	}
}

// write writes frames, which lie in buf, and then all further output until there is none.
func (c *Client) write(cn *conn, buf *[]byte, frames []byte) {
	defer recycle(buf)
	for {
		var err error
		if len(frames) > 0 {
			_, err = cn.stream.Write(frames)
		}
		// Whoever is about to add a frame gets to, and shares the system call.
		runtime.Gosched()
		c.lock()
		if err != nil {
			c.drop(cn, err)
		}
		if !c.hasOutput(cn) {
			cn.writing = false
			c.unlock()
			return
		}
		c.gather(cn, buf)
		c.unlock()
		frames = *buf
	}
}
