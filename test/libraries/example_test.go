package libraries_test

import (
	"context"
	"fmt"
	"log"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/lamina/lamina/cache"
)

// Metrics go to an OpenTelemetry provider, and Stats has the same counts.
func Example_metrics() {
	reader := sdkmetric.NewManualReader() // or an exporter, such as Prometheus's
	c, err := cache.New(cache.Config{
		Service:       "shop",
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	products, err := cache.Define(c, cache.Spec[int, string]{
		Name: "product",
		TTL:  time.Hour,
		Load: func(context.Context, int) (string, error) { return "kettle", nil },
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	for range 3 {
		if _, err := products.Get(ctx, 1); err != nil {
			log.Fatal(err)
		}
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		log.Fatal(err)
	}
	var reads int64
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok && m.Name == "lamina.reads" {
			for _, point := range sum.DataPoints { // one for each entity and outcome
				reads += point.Value
			}
		}
	}
	fmt.Println("reads:", reads, "loads:", c.Stats().Entities["product"].Loads)
	// Output: reads: 3 loads: 1
}
