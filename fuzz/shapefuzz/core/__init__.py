"""The values that the other layers share. It imports none of them."""
