# Joins a loopback port to each Unix socket that is named, and prints the ports. It ends if a socket is dead.
use strict;
use IO::Socket::INET;
use IO::Socket::UNIX;

$SIG{PIPE} = 'IGNORE';
my ($address, $port) = splice @ARGV, 0, 2;
my (@listeners, %ends);    # an end has a socket, a peer, and the bytes that wait to be written to it
for my $path (@ARGV) {
    my $socket = IO::Socket::INET->new(LocalAddr => $address, LocalPort => $port, ReuseAddr => 1, Listen => 1024)
        or die "cannot listen: $!\n";
    $socket->blocking(0);
    push @listeners, { socket => $socket, path => $path };
}
syswrite STDOUT, join(' ', map { $_->{socket}->sockport } @listeners) . "\n";

sub admit {
    my ($listener) = @_;
    my $near = $listener->{socket}->accept or return;
    my $far = IO::Socket::UNIX->new(Peer => $listener->{path}) or die "cannot reach $listener->{path}: $!\n";
    setsockopt $near, 6, 1, 1;    # TCP_NODELAY
    $_->blocking(0) for $near, $far;
    $ends{ fileno $near } = { socket => $near, peer => fileno $far,  unsent => '' };
    $ends{ fileno $far }  = { socket => $far,  peer => fileno $near, unsent => '' };
}

while (1) {
    my ($readable, $writable) = ('', '');
    vec($readable, fileno $_->{socket}, 1) = 1 for @listeners;
    while (my ($number, $end) = each %ends) {
        vec($writable, $number, 1) = 1 if length $end->{unsent};
        vec($readable, $number, 1) = 1 unless $end->{ended} or length $ends{ $end->{peer} }{unsent};
    }
    next if select($readable, $writable, undef, undef) < 0;
    for my $number (keys %ends) {
        my $end = $ends{$number} or next;
        my $peer = $ends{ $end->{peer} };
        if (vec $writable, $number, 1) {
            my $sent = syswrite $end->{socket}, $end->{unsent};
            if    (defined $sent) { substr($end->{unsent}, 0, $sent) = '' }
            elsif (!$!{EAGAIN})   { $end->{unsent} = '' }    # what it said before it left is still to be read
        }
        if (vec $readable, $number, 1) {
            my $read = sysread $end->{socket}, $peer->{unsent}, 65536;
            next if $read or (!defined $read and $!{EAGAIN});
            $end->{ended} = 1;
            shutdown $peer->{socket}, 1;
            delete @ends{ $number, $end->{peer} } if $peer->{ended};
        }
    }
    vec($readable, fileno $_->{socket}, 1) and admit($_) for @listeners;
}
