// Command bench measures lamina beside other caches.
package main

func main() {}
