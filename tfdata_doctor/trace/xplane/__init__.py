"""Decode `*.xplane.pb` files without the protobuf library."""
