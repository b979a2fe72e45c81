//! Who may talk to a master or an agent, and what they may do.
