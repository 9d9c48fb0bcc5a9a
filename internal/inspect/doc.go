// Package inspect lets an operator name a record in text, and says what the tiers hold for it and
// whether a reader would take that. The status page and the tool share it. Apart from the
// invalidations that an operator asks for, it writes nothing, loads nothing and counts nothing.
package inspect
