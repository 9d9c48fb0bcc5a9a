package metrics

// A Reason says why a result is not in the backend, or why a read went to the source. 0 is none.
type Reason uint8

// A Class says what a Reason means for whoever runs the service.
type Class uint8

// The classes.
const (
	Routine Class = iota // it is asked for, or passes by itself
	Mistake              // only a change to the service ends it
	Guard                // a mistake that a guard caught: the result might have been wrong for another caller
)

// About describes a Reason.
type About struct {
	Name   string // in metrics, logs and Cache-Status
	Class  Class
	What   string // a clause that says what happened
	Remedy string // a sentence with the one change that helps; "" if none does
}

// The reasons that any entity can have. A new one needs only its line here, and its name in docs/reference.md.
var (
	NoStore = reason("no_store", Routine,
		"the loader or the response said not to store it", "If it may be shared, give it a lifetime.")
	UndeclaredDimension = reason("undeclared_dimension", Guard,
		"its loader reads a dimension that its key lacks", "Add the dimension to Scope or Vary.")
	TooLarge = reason("too_large", Mistake,
		"the value is too large", "Cache less of it, or raise the limit on its size.")
	Rejected = reason("rejected", Mistake,
		"the value fails Validate", "Mend the loader or Validate.")
	BuiltFromExpired = reason("expired", Routine,
		"it was built from an entry that had expired", "Lengthen the TTL of what its loader reads.")
	NotAdmitted = reason("not_admitted", Routine,
		"StoreOnSecondUse or MaxNewKeysPerSecond turned the key away", "Relax that limit, if these keys come back.")
	Unverified = reason("unverified", Routine,
		"some tag was invalidated before the load had named its own", "Name the tags before the load, in Spec.Tags.")
	TooManyDependencies = reason("too_many_dependencies", Mistake,
		"its loader reads too many records or names too many tags", "Split it, or use one coarser tag.")
	InvalidatedDuringLoad = reason("invalidated", Routine,
		"it was invalidated during its load", "Invalidate it less often, or leave it uncached.")
	BackendFailed = reason("backend", Routine,
		"the backend was down or refused it", "See the backend's state.")
	OverBudget = reason("over_budget", Routine,
		"too many bytes were being recorded at once", "Raise MaxBytesInFlight.")
	Unencodable = reason("unencodable", Mistake,
		"the codec fails on the value", "Mend the value's type; the log has the error.")
	ChangedByCodec = reason("changed_by_codec", Mistake,
		"a marshaler changes the value", "Mend the marshaler; the log names the field.")
	CallerContext = reason("caller_context", Guard,
		"its loader reads a value of its caller's context that its key lacks",
		"Make the value a dimension, or list it in Config.UnkeyedContextValues; the log has its name.")
)

// The reasons of HTTP and gRPC.
var (
	Credentials = reason("credentials", Guard,
		"the request has cookies or credentials, and the response does not say that it is for everyone",
		"If authentication runs before the cache, and all who pass it may have the same response, set Public; "+
			"if each user has their own, add an Identity dimension. If anyone may see it, send Cache-Control: public; "+
			"if not, private. List a header or cookie that says nothing of who asks in UnkeyedHeaders or IgnoreCookies.")
	CallCredentials = reason("call_credentials", Guard,
		"the call has cookies or credentials", "Put an Identity dimension in Scope or Vary. "+
			`For one fixed account: keyspace.NewDimension("account", &keyspace.DimensionOptions{Identity: true, From: …}), `+
			"with a From that returns a constant.")
	InnerTransport = reason("inner_transport", Guard,
		"the next transport adds something to the call that the key lacks",
		"Put what adds it outside the caching transport. "+
			"If no response depends on it, add it to UnkeyedHeaders or DropQuery.")
)

// The reasons of SQL.
var (
	UntrackedQuery = reason("untracked_query", Mistake,
		"the rows that one of its queries reads cannot be told", "See the statement's reason, in the log.")
	StrayQuery = reason("stray_query", Guard,
		"its load made no query itself, while the watcher's handle ran one that belongs to no load",
		"If a worker queries for the loader, pass it the loader's context. "+
			"If its source is another, list it in Config.UnwatchedEntities.")
	WroteToDatabase = reason("wrote", Routine,
		"its loader wrote to the database", "Move the write out of the loader.")
	UnsafeStatement = reason("unsafe_statement", Routine,
		"the query may give another result with no row changed, or its connection has session state",
		"See the statement's reason.")
	DoesNotPay = reason("does_not_pay", Routine,
		"the read went around the cache, since the statement's hits save less than its fills cost",
		"See which changes drop its results.")
)

// MaxReasons is more than the greatest Reason.
const MaxReasons = 56

var (
	reasons     [MaxReasons]About
	reasonNames [MaxReasons]string
	reasonCount Reason
)

func reason(name string, class Class, what, remedy string) Reason {
	reasonCount++
	reasons[reasonCount] = About{name, class, what, remedy}
	reasonNames[reasonCount] = name
	return reasonCount
}

// About describes the reason.
func (r Reason) About() About { return reasons[r] }

// String returns the reason's name, or "" for 0.
func (r Reason) String() string { return reasons[r].Name }
