"""A corpus in the formats that other trainers read."""
