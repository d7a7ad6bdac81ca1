"""What applications call: choosing an arm, taking a reward, joining two ids."""
