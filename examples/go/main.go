// A billing service behind Inquest: it bills each order once, however often it is delivered.
package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
)

// maxCents is the largest integer that every JSON reader keeps exact.
const maxCents = 1<<53 - 1

var currencies = strings.Split(strings.ReplaceAll(cmp.Or(os.Getenv("CURRENCIES"), "EUR,USD"), " ", ""), ",")

// A rejection is an order that no retry can help. Inquest dead-letters it and groups its case by Code.
type rejection struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

// A ledger stands in for a database, where the key and the charge would share one transaction.
type ledger struct {
	mu         sync.Mutex
	keys       map[string]bool
	orders     int64
	totalCents int64
}

func (l *ledger) billOnce(key string, body []byte) *rejection {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.keys[key] {
		return nil
	}
	cents, rejected := amountDue(body)
	if rejected != nil {
		return rejected
	}
	l.orders++
	l.totalCents += cents
	if key != "" {
		l.keys[key] = true
	}
	return nil
}

func (l *ledger) totals() map[string]int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return map[string]int64{"orders": l.orders, "total_cents": l.totalCents}
}

func amountDue(body []byte) (int64, *rejection) {
	var order map[string]any
	err := json.Unmarshal(body, &order)
	_, hasID := order["order_id"].(string)
	currency, hasCurrency := order["currency"].(string)
	cents, hasCents := order["total_cents"].(float64)
	if err != nil || !hasID || !hasCurrency || !hasCents || cents != math.Trunc(cents) || math.Abs(cents) > maxCents {
		return 0, &rejection{400, "MALFORMED_ORDER", "expected JSON with order_id, currency and a whole total_cents"}
	}
	if !slices.Contains(currencies, currency) {
		return 0, &rejection{422, "UNKNOWN_CURRENCY", "cannot bill in " + currency}
	}
	return int64(cents), nil
}

func (l *ledger) postOrder(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Inquest-Value-Null") == "true" {
		w.WriteHeader(http.StatusNoContent) // a deletion: nothing to bill
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError) // not the order's fault: Inquest tries again
		return
	}
	if rejected := l.billOnce(r.Header.Get("Idempotency-Key"), body); rejected != nil {
		answer(w, rejected.status, rejected)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func answer(w http.ResponseWriter, status int, content any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if err := json.NewEncoder(w).Encode(content); err != nil {
		log.Print(err)
	}
}

func main() {
	books := &ledger{keys: map[string]bool{}}
	http.HandleFunc("POST /orders", books.postOrder)
	http.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
	http.HandleFunc("GET /billed", func(w http.ResponseWriter, _ *http.Request) { answer(w, http.StatusOK, books.totals()) })

	host := cmp.Or(os.Getenv("HOST"), "127.0.0.1")
	listener, err := net.Listen("tcp", net.JoinHostPort(host, cmp.Or(os.Getenv("PORT"), "8080")))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("listening on %s:%d\n", host, listener.Addr().(*net.TCPAddr).Port)
	log.Fatal(http.Serve(listener, nil))
}
