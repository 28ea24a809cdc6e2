package gateway

import (
	"context"
	"slices"
	"time"

	"github.com/postern-sh/postern/policy"
)

// A Question is traffic that waits for a person to allow or deny it.
type Question struct {
	Host     string
	Port     uint16
	Protocol string
	Since    time.Time
	// Count is how many connections have joined it.
	Count int
}

type questionKey struct {
	host  policy.Host
	port  uint16
	proto policy.Proto
}

type question struct {
	Question
	query   query
	timeout *time.Timer
	done    chan struct{}
}

// Questions returns the pending questions, oldest first. Update answers them.
func (g *Gateway) Questions() []Question {
	g.mu.Lock()
	defer g.mu.Unlock()
	all := make([]Question, 0, len(g.questions))
	for _, q := range g.questions {
		all = append(all, q.Question)
	}
	slices.SortFunc(all, func(a, b Question) int { return a.Since.Compare(b.Since) })
	return all
}

// ask waits until the policy settles a, or its time is up.
func (g *Gateway) ask(ctx context.Context, a admission) error {
	if !mayWait(ctx) {
		return errMustWait
	}
	q, err := g.join(a)
	if err != nil {
		return err
	}
	g.questionsChanged()
	if now := g.rules.Load(); now != a.rules {
		g.settleQuestions(now.policy) // the answer came first
	}
	select {
	case <-q.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Gateway) join(a admission) (*question, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	key := questionKey{a.host(), a.query.port, a.query.proto}
	q := g.questions[key]
	if q == nil {
		if len(g.questions) == MaxQuestions {
			return nil, tooMany(MaxQuestions, "pending questions")
		}
		q = &question{query: a.query, done: make(chan struct{})}
		q.Question = Question{Host: key.host.String(), Port: key.port, Protocol: key.proto.String(), Since: time.Now()}
		q.timeout = time.AfterFunc(AskTimeout, func() { g.endQuestions(func(other *question) bool { return other == q }) })
		g.questions[key] = q
	}
	q.Count++
	return q, nil
}

func (g *Gateway) settleQuestions(p *policy.Policy) {
	g.endQuestions(func(q *question) bool { return !g.judge(p, q.query).Ask })
}

func (g *Gateway) dropQuestions() {
	g.endQuestions(func(*question) bool { return true })
}

func (g *Gateway) endQuestions(match func(*question) bool) {
	g.mu.Lock()
	before := len(g.questions)
	for key, q := range g.questions {
		if match(q) {
			q.timeout.Stop()
			close(q.done)
			delete(g.questions, key)
		}
	}
	changed := len(g.questions) != before
	g.mu.Unlock()
	if changed {
		g.questionsChanged()
	}
}

func (g *Gateway) questionsChanged() {
	if g.config.OnQuestion != nil && g.ctx.Err() == nil {
		g.config.OnQuestion()
	}
}
