import unittest

from slug import slug


class Slug(unittest.TestCase):
    def test_it_is_in_lower_case(self):
        self.assertEqual(slug("Night Ferry"), "night-ferry")
