package wrap

import (
	"database/sql/driver"
	"errors"
	"fmt"
)

// Convert does to a statement's arguments what database/sql would have done for the driver.
func (c *Conn) Convert(args []driver.NamedValue) ([]driver.NamedValue, error) {
	return convert(c.inner, args)
}

func convert(conn driver.Conn, args []driver.NamedValue) ([]driver.NamedValue, error) {
	checker, checks := conn.(driver.NamedValueChecker)
	converted := make([]driver.NamedValue, 0, len(args))
	for _, given := range args {
		converted = append(converted, given)
		arg := &converted[len(converted)-1]
		arg.Ordinal = len(converted)
		err := driver.ErrSkip
		if checks {
			err = checker.CheckNamedValue(arg)
		}
		if errors.Is(err, driver.ErrSkip) {
			arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
		}
		switch {
		case err == nil:
		case errors.Is(err, driver.ErrRemoveArgument):
			converted = converted[:len(converted)-1]
		case arg.Name != "":
			return nil, fmt.Errorf("sql: converting argument with name %q type: %w", arg.Name, err)
		default:
			return nil, fmt.Errorf("sql: converting argument $%d type: %w", arg.Ordinal, err)
		}
	}
	return converted, nil
}
