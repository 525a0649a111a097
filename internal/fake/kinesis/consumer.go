package kinesis

import (
	"fmt"
	"time"
)

const (
	maxConsumers         = 20
	maxCreatingConsumers = 5
)

// consumer is a registration for enhanced fan-out.
type consumer struct {
	name, arn     string
	created       time.Time
	activeAt      time.Time
	subscriptions map[*shard]*Subscription // the latest on each shard
}

func (c *consumer) status() string {
	if time.Now().Before(c.activeAt) {
		return statusCreating
	}
	return statusActive
}

func (c *consumer) describe() object {
	return object{
		"ConsumerARN":               c.arn,
		"ConsumerCreationTimestamp": c.created.Unix(),
		"ConsumerName":              c.name,
		"ConsumerStatus":            c.status(),
	}
}

func (st *stream) consumer(in *input) (*consumer, error) {
	for _, c := range st.consumers {
		if c.arn == in.ConsumerARN || in.ConsumerARN == "" && c.name == in.ConsumerName {
			return c, nil
		}
	}
	return nil, consumerNotFound(in.ConsumerName + in.ConsumerARN)
}

func consumerNotFound(name string) error {
	return refuse(codeNotFound, "Consumer %s under account %s not found.", name, Account)
}

func (st *stream) removeConsumer(c *consumer) {
	delete(st.consumers, c.name)
	for _, sub := range c.subscriptions {
		sub.fail(consumerNotFound(c.name))
	}
}

func (s *Service) registerConsumer(st *stream, in *input) (Reply, error) {
	name, creating := in.ConsumerName, 0
	for _, c := range st.consumers {
		if c.status() == statusCreating {
			creating++
		}
	}
	switch {
	case !validName.MatchString(name):
		return Reply{}, refuse(codeValidation, "Consumer name %q must match %s.", name, validName)
	case !s.admit(&s.registers, registersPerSecond):
		return Reply{}, refuse(codeLimit, "Rate exceeded for RegisterStreamConsumer under account %s.", Account)
	case st.consumers[name] != nil:
		return Reply{}, refuse(codeInUse, "Consumer %s under stream %s already exists.", name, st.name)
	case len(st.consumers) >= maxConsumers:
		return Reply{}, refuse(codeLimit, "Stream %s already has the maximum of %d consumers.", st.name, maxConsumers)
	case creating >= maxCreatingConsumers:
		return Reply{}, refuse(codeLimit, "Stream %s already has %d consumers being created.", st.name, creating)
	}
	path := st.name + "/consumer/" + name
	c := &consumer{
		name: name, created: s.creationTime(path), subscriptions: map[*shard]*Subscription{},
		activeAt: time.Now().Add(s.opts.ConsumerCreation),
	}
	c.arn = fmt.Sprintf("%s:%d", StreamARN(path), c.created.Unix())
	st.consumers[name] = c
	return jsonReply(object{"Consumer": c.describe()}), nil
}

func (s *Service) describeConsumer(st *stream, in *input) (Reply, error) {
	if !s.admit(&st.consumerDescribes, describesPerSecond) {
		return Reply{}, refuse(codeLimit, "Rate exceeded for DescribeStreamConsumer on stream %s.", st.name)
	}
	c, err := st.consumer(in)
	if err != nil {
		return Reply{}, err
	}
	description := c.describe()
	description["StreamARN"] = StreamARN(st.name)
	return jsonReply(object{"ConsumerDescription": description}), nil
}

func (s *Service) deregisterConsumer(st *stream, in *input) (Reply, error) {
	if !s.admit(&st.deregisters, registersPerSecond) {
		return Reply{}, refuse(codeLimit, "Rate exceeded for DeregisterStreamConsumer on stream %s.", st.name)
	}
	c, err := st.consumer(in)
	if err != nil {
		return Reply{}, err
	}
	st.removeConsumer(c)
	return jsonReply(object{}), nil
}
