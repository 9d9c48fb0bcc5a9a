package dbtest

const childEnv = "LAMINA_TEST_CHILD"

func runChild(string) {}
