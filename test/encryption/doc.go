// Package encryption watches what entities and both middlewares send to Redis with encryption on, and measures
// what encryption costs.
package encryption
