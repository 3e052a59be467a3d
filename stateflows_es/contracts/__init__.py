"""What an app and other programs agree on: the schemas of its events and topics."""
