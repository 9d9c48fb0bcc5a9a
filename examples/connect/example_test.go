package main

func Example() {
	main()
	// Output:
	// the handler runs
	// Kettle
	// Kettle
	// the handler runs
	// Steel kettle
	// the handler runs
	// not_found: no such product
}
