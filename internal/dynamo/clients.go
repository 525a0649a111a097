package dynamo

import (
	"context"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/kinlease/kinlease/internal/model"
)

// The leader row and the client rows share a prefix, so that one query reads
// them all and leaves out the plan, which may be large.
const (
	fleetPrefix  = "fleet#"
	clientPrefix = fleetPrefix + "client#"
	leaderID     = fleetPrefix + "leader"
)

func stateAttributes(r model.ClientState) item {
	state := "active"
	if r.Leaving {
		state = "leaving"
	} else if len(r.CannotRead) > 0 {
		state = "cannot read"
	}
	stalls := item{}
	for name, why := range r.Progress.Stalls {
		stalls[name] = text(why)
	}
	return item{
		"streams": texts(r.Streams), "state": text(state), "cannot_read": texts(r.CannotRead), "declined": texts(r.Declined),
		"plan_seen": number(r.PlanSeen), "changes": number(r.Changes), "load": number(r.Load),
		"consumed": watermarkAttribute(r.Consumed), "watermarks": watermarkAttribute(r.Watermarks),
		"pauses_seen":  optional(r.PausesSeen > 0, number(r.PausesSeen)),
		"draining":     optional(len(r.Draining) > 0, texts(r.Draining)),
		"cannot_claim": optional(r.CannotClaim, flag(true)),
		"cannot_list":  optional(len(r.CannotList) > 0, texts(r.CannotList)),
		"paused":       optional(r.Paused, flag(true)),
		"parked":       optional(len(r.Progress.Parked) > 0, texts(r.Progress.Parked)),
		"stalled":      optional(len(stalls) > 0, number(int64(r.Progress.Stalled))),
		"stalls":       optional(len(stalls) > 0, &types.AttributeValueMemberM{Value: stalls}),
	}
}

// watermarkAttribute is kept short, since a client may have hundreds of streams and writes its row often.
func watermarkAttribute(marks map[string]model.Watermark) types.AttributeValue {
	times, estimates := item{}, item{}
	var rewound []string
	for name, mark := range marks {
		if !mark.Time.IsZero() {
			times[name] = number(mark.Time.UnixMilli())
		}
		if !mark.Estimate.IsZero() {
			estimates[name] = number(mark.Estimate.UnixMilli())
		}
		if mark.Rewound {
			rewound = append(rewound, name)
		}
	}
	all := item{
		"until": nested(times), "rewound": optional(len(rewound) > 0, texts(rewound)),
		"estimated": optional(len(estimates) > 0, nested(estimates)),
	}
	return optional(len(times)+len(rewound)+len(estimates) > 0, nested(all))
}

func decodeWatermarks(f fields) map[string]model.Watermark {
	marks := map[string]model.Watermark{}
	times := f.nested("until")
	for name := range times.row {
		marks[name] = model.Watermark{Time: time.UnixMilli(times.number(name)).UTC()}
	}
	for _, name := range f.texts("rewound") {
		marks[name] = model.Watermark{Time: marks[name].Time, Rewound: true}
	}
	estimates := f.nested("estimated")
	for name := range estimates.row {
		mark := marks[name]
		mark.Estimate = time.UnixMilli(estimates.number(name)).UTC()
		marks[name] = mark
	}
	return marks
}

// Register creates a client's row. Nothing else does, so an evicted client
// cannot come back under its old id.
func (s *Store) Register(ctx context.Context, c model.Client) error {
	row := stateAttributes(c.ClientState)
	row["beat"], row["max_age_ms"], row["check_ms"] = number(0), millis(c.MaxAge), millis(c.CheckEvery)
	row["name"], row["drain_ms"] = text(c.Name), millis(c.DrainTimeout)
	row["max_shards"], row["balance_by_load"] = number(int64(c.MaxShards)), flag(c.BalanceByLoad)
	row["stop_at"], row["sink"] = momentIfKnown(c.StopAt), optional(c.Sink, flag(true))
	row["revision"] = number(model.Revision)
	var e expression
	e.requireAbsent(SortKey)
	t := s.clients
	t.effort.Timeout = max(t.effort.Timeout, c.MaxAge/2) // as long as a heartbeat gets
	// Ids are random, so a row that is in the way is an earlier attempt's.
	return unlessRefused(t.put(ctx, clientPrefix+c.ID, "client", row, &e))
}

// Heartbeat makes one attempt to raise a client's beat.
func (s *Store) Heartbeat(ctx context.Context, id string, r model.ClientState, timeout time.Duration) error {
	var e expression
	e.increment("beat")
	for name, value := range stateAttributes(r) {
		e.setIf(value != nil, name, value)
	}
	e.requirePresent(SortKey)
	t := s.heartbeats.once()
	t.effort.Timeout = timeout
	_, err := t.update(ctx, clientPrefix+id, &e)
	if refused(err) {
		if _, present, readErr := s.Client(ctx, id); readErr == nil && !present {
			return model.ErrEvicted
		}
	}
	return err
}

// Client reads one client's row.
func (s *Store) Client(ctx context.Context, id string) (c model.Client, present bool, err error) {
	row, err := s.clients.get(ctx, clientPrefix+id)
	if row == nil {
		return model.Client{}, false, err
	}
	return s.decodeClient(row), true, nil
}

// Fleet reads the leader row, every client's and the pauses.
func (s *Store) Fleet(ctx context.Context) (model.Fleet, error) {
	rows, err := s.clients.query(ctx, fleetPrefix)
	var fleet model.Fleet
	for _, row := range rows {
		id := s.clients.fields(row).text(SortKey)
		switch {
		case id == leaderID:
			fleet.Leader, err = s.decodeLeader(row)
		case id == pausesID:
			fleet.Pauses, err = s.decodePauses(row)
		case strings.HasPrefix(id, clientPrefix):
			fleet.Clients = append(fleet.Clients, s.decodeClient(row))
		}
		if err != nil {
			break
		}
	}
	return fleet, err
}

// Evict removes a client's row, unless it has beaten since c was read. It
// reports whether the row is gone.
func (s *Store) Evict(ctx context.Context, c model.Client) (bool, error) {
	var e expression
	e.require("beat", "=", number(c.Beat))
	err := s.clients.delete(ctx, clientPrefix+c.ID, &e)
	if refused(err) {
		_, present, err := s.Client(ctx, c.ID)
		return err == nil && !present, err
	}
	return err == nil, err
}

// Leave removes a client's own row, which frees every lease in its name.
func (s *Store) Leave(ctx context.Context, id string) error {
	return s.clients.delete(ctx, clientPrefix+id, &expression{})
}

func (s *Store) decodeClient(row item) model.Client {
	f := s.clients.fields(row)
	c := model.Client{
		ID:   strings.TrimPrefix(f.text(SortKey), clientPrefix),
		Beat: f.number("beat"), MaxAge: f.millis("max_age_ms"), CheckEvery: f.millis("check_ms"),
		Name: f.text("name"), MaxShards: int(f.number("max_shards")),
		BalanceByLoad: f.flag("balance_by_load"), StopAt: f.moment("stop_at"), DrainTimeout: f.millis("drain_ms"),
		Sink: f.flag("sink"), Revision: int(f.number("revision")),
		ClientState: model.ClientState{
			Consumed: decodeWatermarks(f.nested("consumed")), Watermarks: decodeWatermarks(f.nested("watermarks")),
			Streams: f.texts("streams"), Leaving: f.text("state") == "leaving", CannotRead: f.texts("cannot_read"), Declined: f.texts("declined"),
			PlanSeen: f.number("plan_seen"), Changes: f.number("changes"), Load: f.number("load"), CannotClaim: f.flag("cannot_claim"),
			CannotList: f.texts("cannot_list"), Paused: f.flag("paused"),
			PausesSeen: f.number("pauses_seen"), Draining: f.texts("draining"),
			Progress: model.ClientProgress{
				Parked: f.texts("parked"), Stalled: int(f.number("stalled")), Stalls: map[string]string{},
			},
		},
	}
	for name := range f.nested("stalls").row {
		c.Progress.Stalls[name] = f.nested("stalls").text(name)
	}
	c.Unusable = *f.err
	return c
}
