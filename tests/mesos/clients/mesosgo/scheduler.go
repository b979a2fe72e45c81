// A framework on mesos-go. It runs a command task, and then a task on a copy of itself as the executor.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/user"

	mesos "github.com/mesos/mesos-go/api/v1/lib"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli/httpsched"
	"github.com/mesos/mesos-go/api/v1/lib/resources"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler"
	"github.com/mesos/mesos-go/api/v1/lib/scheduler/calls"
)

func main() {
	if os.Getenv("MESOS_EXECUTOR_ID") != "" {
		execute()
	} else {
		schedule()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func tasks() []mesos.TaskInfo {
	task := func(id string) mesos.TaskInfo {
		needs := []mesos.Resource{resources.NewCPUs(1).Resource, resources.NewMemory(256).Resource}
		return mesos.TaskInfo{Name: id, TaskID: mesos.TaskID{Value: id}, Resources: needs}
	}
	script, self := "true", must(os.Executable())
	command, custom := task("command"), task("custom")
	command.Command = &mesos.CommandInfo{Value: &script}
	custom.Executor = &mesos.ExecutorInfo{
		ExecutorID: mesos.ExecutorID{Value: "go"},
		Command:    &mesos.CommandInfo{Value: &self},
	}
	return []mesos.TaskInfo{command, custom}
}

func schedule() {
	ctx := context.Background()
	endpoint := httpcli.Endpoint("http://" + os.Getenv("MESOS_MASTER") + "/api/v1/scheduler")
	caller := httpsched.NewCaller(httpcli.New(endpoint))
	info := mesos.FrameworkInfo{Name: "go", User: must(user.Current()).Username}
	events := must(caller.Call(ctx, calls.Subscribe(&info)))

	var frameworkID string
	send := func(call *scheduler.Call) {
		must(0, calls.CallNoData(ctx, caller, call.With(calls.Framework(frameworkID))))
	}
	waiting, isBusy := tasks(), false
	for len(waiting) > 0 || isBusy {
		var event scheduler.Event
		must(0, events.Decode(&event))
		switch event.GetType() {
		case scheduler.Event_SUBSCRIBED:
			frameworkID = event.Subscribed.FrameworkID.Value
		case scheduler.Event_OFFERS:
			for _, offer := range event.Offers.Offers {
				if isBusy {
					send(calls.Decline(offer.ID))
					continue
				}
				task := waiting[0]
				task.AgentID, waiting, isBusy = offer.AgentID, waiting[1:], true
				send(calls.Accept(calls.OfferOperations{calls.OpLaunch(task)}.WithOffers(offer.ID)))
			}
		case scheduler.Event_UPDATE:
			status := event.Update.Status
			if len(status.UUID) > 0 {
				send(calls.Acknowledge(status.AgentID.Value, status.TaskID.Value, status.UUID))
			}
			if state := status.GetState(); state != mesos.TASK_STARTING && state != mesos.TASK_RUNNING {
				fmt.Printf("%s: %s\n", status.TaskID.Value, state)
				log.Print(status.GetMessage())
				isBusy = false
				send(calls.Revive())
			}
		}
	}
}
