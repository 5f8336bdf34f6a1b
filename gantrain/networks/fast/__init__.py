"""A light generator, and discriminator heads on a frozen backbone."""
