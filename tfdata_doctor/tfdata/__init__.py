"""From a tf.data trace to a `Pipeline`. Long names and kinds of iterator are known only here."""
