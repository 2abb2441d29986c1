//! Tells public addresses from all others, by IANA's registries of special-purpose addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const SPECIAL_V4: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    // Multicast, and everything after it.
    ([224, 0, 0, 0], 3),
];

/// Within global unicast: protocol assignments such as Teredo, documentation, and 6to4.
const SPECIAL_V6: [([u16; 2], u32); 4] =
    [([0x2001, 0], 23), ([0x2001, 0xdb8], 32), ([0x2002, 0], 16), ([0x3fff, 0], 20)];

pub(crate) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            !SPECIAL_V4.iter().any(|(net, bits)| (address.to_bits() ^ u32::from_be_bytes(*net)) >> (32 - bits) == 0)
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the IPv4 address in its last bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into()),
            [0x2000..=0x3fff, ..] => !SPECIAL_V6.iter().any(|([high, low], bits)| {
                (address.to_bits() ^ Ipv6Addr::new(*high, *low, 0, 0, 0, 0, 0, 0).to_bits()) >> (128 - bits) == 0
            }),
            _ => false,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::is_public;

    #[test]
    fn only_global_unicast_is_public_however_it_is_written() {
        let public = "1.1.1.1 100.63.255.255 100.128.0.0 172.32.0.0 223.255.255.255 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101";
        let other = "0.0.0.0 10.1.2.3 100.64.0.0 127.9.9.9 169.254.0.1 172.31.255.255 192.168.0.1 198.19.0.1 224.0.0.1 \
            255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1 2001:db8::1 fd00::1 \
            fe80::1 ff02::1";
        for (addresses, expected) in [(public, true), (other, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
