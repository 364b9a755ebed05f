package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

type (
	// A Session is one login as the leader sees it.
	Session = adminapi.Session
	// A SessionQuery picks sessions. The zero value picks all.
	SessionQuery = adminapi.SessionQuery
	// A SessionPage is part of the answer to a SessionQuery.
	SessionPage = adminapi.SessionPage
)

// SessionPage returns up to query.Limit sessions whose ids follow query.After.
func (c *Client) SessionPage(ctx context.Context, query SessionQuery) (SessionPage, error) {
	return read[SessionPage](ctx, c, adminapi.OpGetSessions, query)
}

// Sessions returns all sessions that match, whatever query.Limit is. With
// query.Closed it returns the 500 that closed last.
func (c *Client) Sessions(ctx context.Context, query SessionQuery) ([]Session, error) {
	sessions := []Session{}
	for query.Limit = pageSize; ; {
		page, err := c.SessionPage(ctx, query)
		if err != nil {
			return nil, err
		}
		if sessions = append(sessions, page.Sessions...); !page.More || len(page.Sessions) == 0 || query.Closed {
			return sessions, nil
		}
		query.After = sessions[len(sessions)-1].ID
	}
}

// Kick ends a session. Its client may log in again; a ban prevents that.
func (c *Client) Kick(ctx context.Context, session uint64) error {
	_, err := write[struct{}](ctx, c, adminapi.OpKick, adminapi.Kick{Session: session})
	return err
}
