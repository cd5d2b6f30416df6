"""From the messages on the wire to the `History` that policies see."""
