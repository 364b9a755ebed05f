package admin

import (
	"context"

	"github.com/soe-router/soe/internal/adminapi"
)

// SessionPage returns up to query.Limit sessions whose ids follow query.After.
func (c *Client) SessionPage(ctx context.Context, query SessionQuery) (SessionPage, error) {
	return read[SessionPage](ctx, c, adminapi.OpGetSessions, query)
}

// Sessions returns all sessions that match, whatever query.Limit is. With
// query.Closed it returns those among the 1,000 connections that closed last.
func (c *Client) Sessions(ctx context.Context, query SessionQuery) ([]Session, error) {
	type cursorPage struct {
		SessionPage
		Cursor string
	}
	sessions := []Session{}
	next := adminapi.GetSessions{SessionQuery: adminapi.SessionQuery(query)}
	next.Limit = pageSize
	for {
		page, err := read[cursorPage](ctx, c, adminapi.OpGetSessions, next)
		if err != nil {
			return nil, err
		}
		sessions = append(sessions, page.Sessions...)
		if !page.More || len(page.Sessions) == 0 || query.Closed && page.Cursor == "" {
			return sessions, nil
		}
		next.After, next.Cursor = sessions[len(sessions)-1].ID, page.Cursor
	}
}

// Kick ends a session. Its client may log in again; a ban prevents that.
func (c *Client) Kick(ctx context.Context, session uint64) error {
	_, err := write[struct{}](ctx, c, adminapi.OpKick, adminapi.Kick{Session: session})
	return err
}
