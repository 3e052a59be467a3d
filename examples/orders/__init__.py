"""Orders: timers, deferral, history and an outside service, with tests that need no broker."""
