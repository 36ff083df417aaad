"""The stores that keep the record of a group whose members take turns."""
