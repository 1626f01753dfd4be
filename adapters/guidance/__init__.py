"""Networks that guide the views by a picture, or make views of one."""
