"""How far the roles and trainers are behind, as read from the log. It joins no group and writes nothing."""
