// Pays for an order of the shop, awaits the reply, and prints the order's receipts up to this payment's.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	servers = strings.Split(setting("BOOTSTRAP_SERVERS", "127.0.0.1:9092"), ",")
	prefix  = setting("PREFIX", "shop")
)

type result struct {
	Status         string `json:"status"`
	Revision       int64  `json:"revision"`
	OriginalStatus string `json:"original_status"`
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		usage()
	}
	cents, err := strconv.ParseUint(os.Args[2], 10, 63)
	if err != nil {
		usage()
	}
	if err := pay(os.Args[1], cents, os.Args[3]); err != nil {
		log.Fatal("error: ", err)
	}
}

func pay(key string, cents uint64, id string) error {
	timeout, err := time.ParseDuration(setting("SEND_TIMEOUT", "30") + "s")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	// The default partitioner hashes keys as Java's does.
	client, err := kgo.NewClient(
		kgo.SeedBrokers(servers...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A partition that is added later waits for these two.
		kgo.MetadataMinAge(50*time.Millisecond),
		kgo.FetchMaxWait(200*time.Millisecond),
	)
	if err != nil {
		return err
	}
	defer client.Close()

	// The reply may come at once, so the ends of its topic are noted before the event is sent.
	replies := prefix + ".replies"
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, replies)
	if err := cmp.Or(err, ends.Error()); err != nil {
		return fmt.Errorf("%s: %w", replies, err)
	}

	replyTo := rand.Text()
	event, err := json.Marshal(map[string]any{
		"type": "Pay", "source": "checkout", "id": id, "replyto": replyTo, "data": map[string]any{"cents": cents},
	})
	if err != nil {
		return err
	}
	sent, err := client.ProduceSync(ctx, &kgo.Record{Topic: prefix + ".events", Key: []byte(key), Value: event}).First()
	if err != nil {
		return err
	}

	// An instance's replies and notifications have the number of its partition.
	end := kgo.NewOffset().At(ends[replies][sent.Partition].Offset)
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{replies: {sent.Partition: end}})
	record, err := readUntil(ctx, client, replyTo, func(*kgo.Record) bool { return true })
	if err != nil {
		return err
	}
	var reply result
	if err := json.Unmarshal(record.Value, &reply); err != nil {
		return err
	}
	fmt.Printf("%s, revision %d\n", reply.Status, reply.Revision)
	if cmp.Or(reply.OriginalStatus, reply.Status) != "Consumed" {
		return errors.New("the payment was not consumed")
	}

	start := kgo.NewOffset().AtStart()
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{prefix + ".notifications": {sent.Partition: start}})
	_, err = readUntil(ctx, client, key, func(notification *kgo.Record) bool {
		if header(notification, "ce_type") != "Receipt" {
			return false
		}
		fmt.Printf("Receipt %s\n", notification.Value)
		return header(notification, "ce_causationid") == id
	})
	return err
}

func readUntil(ctx context.Context, client *kgo.Client, key string, isLast func(*kgo.Record) bool) (*kgo.Record, error) {
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil, errors.New("no answer in time. The event may still run: send it again with the same id")
		}
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, record := range fetches.Records() {
			if string(record.Key) == key && isLast(record) {
				return record, nil
			}
		}
	}
}

func header(record *kgo.Record, name string) string {
	for _, header := range record.Headers {
		if header.Key == name {
			return string(header.Value)
		}
	}
	return ""
}

func setting(name, otherwise string) string {
	return cmp.Or(os.Getenv("STATEFLOWS_"+name), otherwise)
}

func usage() {
	log.Print("usage: pay KEY CENTS ID")
	os.Exit(2)
}
