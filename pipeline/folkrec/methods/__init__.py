"""The recommendation methods. `base` says what one provides, and `registry` names them."""
