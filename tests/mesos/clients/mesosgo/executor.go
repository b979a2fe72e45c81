package main

import (
	"context"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/executor"
	"github.com/mesos/mesos-go/api/v1/lib/executor/calls"
	"github.com/mesos/mesos-go/api/v1/lib/executor/config"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli/httpexec"
	"github.com/pborman/uuid"
)

// execute finishes one task, and returns once the agent has taken note of that.
func execute() {
	ctx, env := context.Background(), must(config.FromEnv())
	client := httpcli.New(httpcli.Endpoint("http://" + env.AgentEndpoint + "/api/v1/executor"))
	sender := calls.SenderWith(httpexec.NewSender(client.Send), calls.Framework(env.FrameworkID), calls.Executor(env.ExecutorID))
	events := must(sender.Send(ctx, calls.NonStreaming(calls.Subscribe(nil, nil))))
	for {
		var event executor.Event
		must(0, events.Decode(&event))
		switch event.GetType() {
		case executor.Event_LAUNCH:
			status := mesos.TaskStatus{
				TaskID: event.Launch.Task.TaskID,
				State:  mesos.TASK_FINISHED.Enum(),
				Source: mesos.SOURCE_EXECUTOR.Enum(),
				UUID:   uuid.NewRandom(),
			}
			must(0, calls.SendNoData(ctx, sender, calls.NonStreaming(calls.Update(status))))
		case executor.Event_ACKNOWLEDGED, executor.Event_SHUTDOWN:
			return
		}
	}
}
