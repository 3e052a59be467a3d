"""The ports on aiokafka, and every workaround for it."""
